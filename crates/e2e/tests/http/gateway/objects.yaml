# Gateways and routes for all tests of the Gateway API. What is not said is in `default`, of the class podwire.
# The Services red, green and blue are in `default`, and tea and cake in `cafe`, which has the label guest=true.

- {kind: Gateway, name: plain, spec: {listeners: [{name: web, port: 80, protocol: HTTP}]}}
- kind: Gateway
  name: guests
  spec:
    listeners:
      - {name: all, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}
      - name: chosen
        port: 81
        protocol: HTTP
        allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {guest: "true"}}}}
- kind: Gateway
  name: named
  spec:
    listeners:
      - {name: apex, port: 80, protocol: HTTP, hostname: shop.test}
      - {name: www, port: 80, protocol: HTTP, hostname: www.shop.test}
      - {name: below, port: 80, protocol: HTTP, hostname: "*.shop.test"}
      - {name: labs, port: 80, protocol: HTTP, hostname: "*.labs.test"}
      - {name: tls, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: front}]}}
      - name: till
        port: 443
        protocol: HTTPS
        hostname: till.test
        tls: {certificateRefs: [{name: till, namespace: cafe}]}

# Paths and headers.
- kind: HTTPRoute
  name: exact
  spec:
    parentRefs: [{name: plain}]
    hostnames: [exact.test]
    rules:
      - {matches: [{path: {type: Exact, value: /cart}}], backendRefs: [{name: red, port: 80}]}
      - {matches: [{path: {type: Exact, value: /help}}], backendRefs: [{name: green, port: 80}]}
- kind: HTTPRoute
  name: order
  spec:
    parentRefs: [{name: plain}]
    hostnames: [order.test]
    rules:
      - {matches: [{path: {value: /a/}}], backendRefs: [{name: blue, port: 80}]}
      - {matches: [{path: {value: /a/b/}}], backendRefs: [{name: red, port: 80}]}
      - {matches: [{path: {value: /a/b/c}}], backendRefs: [{name: green, port: 80}]}
      - {matches: [{path: {type: Exact, value: /a}}], backendRefs: [{name: red, port: 80}]}
      - {matches: [{path: {type: Exact, value: /a/b}}], backendRefs: [{name: green, port: 80}]}
- kind: HTTPRoute
  name: headers
  spec:
    parentRefs: [{name: plain}]
    hostnames: [headers.test]
    rules:
      - {matches: [{headers: [{name: plan, value: free}]}], backendRefs: [{name: red, port: 80}]}
      - {matches: [{headers: [{name: plan, value: paid}]}], backendRefs: [{name: green, port: 80}]}
      - matches: [{headers: [{name: plan, value: paid}, {name: zone, value: east}]}]
        backendRefs: [{name: blue, port: 80}]
      - matches: [{headers: [{name: zone, value: north}]}, {headers: [{name: zone, value: south}]}]
        backendRefs: [{name: red, port: 80}]
- kind: HTTPRoute
  name: stable
  spec: {parentRefs: [{name: plain}], hostnames: [one.test, two.test], rules: [{backendRefs: [{name: red, port: 80}]}]}
- kind: HTTPRoute
  name: beta
  spec:
    parentRefs: [{name: plain}]
    hostnames: [one.test]
    rules:
      - matches: [{path: {value: /beta}}, {headers: [{name: track, value: beta}]}]
        backendRefs: [{name: green, port: 80}]

# Filters and backends.
- kind: HTTPRoute
  name: filters
  spec:
    parentRefs: [{name: plain}]
    hostnames: [filters.test]
    rules:
      - matches: [{path: {value: /edit}}]
        filters:
          - type: RequestHeaderModifier
            requestHeaderModifier:
              set: [{name: X-Tier, value: gold}, {name: X-Shop, value: main}]
              add: [{name: X-Via, value: gate}, {name: X-Seen, value: "yes"}]
              remove: [X-Debug, X-Trace]
        backendRefs: [{name: red, port: 80}]
      - matches: [{path: {value: /found}}]
        filters: [{type: RequestRedirect, requestRedirect: {hostname: new.test}}]
      - matches: [{path: {value: /moved}}]
        filters: [{type: RequestRedirect, requestRedirect: {hostname: new.test, statusCode: 301}}]
      - matches: [{path: {value: /guarded}}]
        filters: [{type: ExtensionRef, extensionRef: {group: auth.test, kind: Login, name: staff}}]
        backendRefs: [{name: red, port: 80}]
      - {backendRefs: [{name: green, port: 80}]}
- kind: HTTPRoute
  name: backends
  spec:
    parentRefs: [{name: plain}]
    hostnames: [backends.test]
    rules:
      - matches: [{path: {value: /split}}]
        backendRefs:
          - {name: red, port: 80, weight: 3}
          - {name: green, port: 80}
          - {name: blue, port: 80, weight: 0}
      - {matches: [{path: {value: /omitted}}]}
      - {matches: [{path: {value: /empty}}], backendRefs: []}
      - {matches: [{path: {value: /headless}}], backendRefs: [{name: headless, port: 80}]}
      - {matches: [{path: {value: /manual}}], backendRefs: [{name: manual, port: 80}]}
      - {matches: [{path: {value: /both}}], backendRefs: [{name: headless-manual, port: 80}]}
      - {matches: [{path: {value: /idle}}], backendRefs: [{name: idle, port: 80}]}
      - {matches: [{path: {value: /h2c}}], backendRefs: [{name: h2c, port: 80}]}

# Hostnames.
- kind: HTTPRoute
  name: apex
  spec:
    parentRefs: [{name: named, sectionName: apex}]
    rules: [{matches: [{path: {type: Exact, value: /}}], backendRefs: [{name: red, port: 80}]}]
- kind: HTTPRoute
  name: www
  spec:
    parentRefs: [{name: named, sectionName: www}]
    rules: [{matches: [{path: {type: Exact, value: /}}], backendRefs: [{name: green, port: 80}]}]
- kind: HTTPRoute
  name: below
  spec:
    parentRefs: [{name: named, sectionName: below}, {name: named, sectionName: labs}]
    rules:
      - matches: [{path: {type: Exact, value: /}}, {path: {value: /below}}]
        backendRefs: [{name: blue, port: 80}]
- kind: HTTPRoute
  name: narrow
  spec:
    parentRefs: [{name: named, port: 80}]
    hostnames: [other.test, shop.test, labs.test, x.labs.test, x.y.labs.test]
    rules: [{matches: [{path: {value: /narrow}}], backendRefs: [{name: green, port: 80}]}]
- kind: HTTPRoute
  name: wide
  spec:
    parentRefs: [{name: named, sectionName: www}, {name: named, sectionName: labs}]
    hostnames: ["*.shop.test", "*.labs.test"]
    rules: [{matches: [{path: {value: /wide}}], backendRefs: [{name: red, port: 80}]}]
- kind: HTTPRoute
  name: front
  spec: {parentRefs: [{name: named, port: 443}], hostnames: [front.test], rules: [{backendRefs: [{name: red, port: 80}]}]}
- kind: HTTPRoute
  name: till
  spec: {parentRefs: [{name: named, sectionName: till}], rules: [{backendRefs: [{name: green, port: 80}]}]}

# Several Gateways and namespaces.
- kind: HTTPRoute
  name: shared
  spec:
    parentRefs: [{name: plain}, {name: guests, sectionName: all}]
    rules: [{matches: [{path: {value: /shared}}], backendRefs: [{name: blue, port: 80}]}]
- kind: HTTPRoute
  name: guest
  namespace: cafe
  spec: {parentRefs: [{name: guests, namespace: default}], rules: [{backendRefs: [{name: tea, port: 80}]}]}
- kind: HTTPRoute
  name: granted
  spec:
    parentRefs: [{name: plain}]
    hostnames: [granted.test]
    rules:
      - {matches: [{path: {value: /cake}}], backendRefs: [{name: cake, namespace: cafe, port: 80}]}
      - {backendRefs: [{name: tea, namespace: cafe, port: 80}]}
- kind: ReferenceGrant
  name: tea
  namespace: cafe
  spec:
    from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}]
    to: [{group: "", kind: Service, name: tea}]
- kind: ReferenceGrant
  name: certificates
  namespace: cafe
  spec:
    from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: default}]
    to: [{group: "", kind: Secret}]
# Each of these just misses the Service cake.
- kind: ReferenceGrant
  name: wrong-from
  namespace: cafe
  spec:
    from:
      - {group: other.test, kind: HTTPRoute, namespace: default}
      - {group: gateway.networking.k8s.io, kind: GRPCRoute, namespace: default}
      - {group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: other}
    to: [{group: "", kind: Service}]
- kind: ReferenceGrant
  name: wrong-to
  namespace: cafe
  spec:
    from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}]
    to: [{group: other.test, kind: Service}, {group: "", kind: Secret}, {group: "", kind: Service, name: pie}]
- kind: ReferenceGrant
  name: wrong-place
  spec:
    from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}]
    to: [{group: "", kind: Service}]

# Routes with faults.
- kind: HTTPRoute
  name: odd-kind
  spec:
    parentRefs: [{name: plain}]
    hostnames: [odd-kind.test]
    rules: [{backendRefs: [{group: store.test, kind: Bucket, name: red, port: 80}]}]
- kind: HTTPRoute
  name: absent
  spec: {parentRefs: [{name: plain}], hostnames: [absent.test], rules: [{backendRefs: [{name: nobody, port: 80}]}]}
- kind: HTTPRoute
  name: intruder
  namespace: cafe
  spec:
    parentRefs: [{name: plain, namespace: default}]
    hostnames: [intruder.test]
    rules: [{backendRefs: [{name: tea, port: 80}]}]
- kind: HTTPRoute
  name: no-section
  spec:
    parentRefs: [{name: plain, sectionName: admin, port: 80}]
    hostnames: [no-section.test]
    rules: [{backendRefs: [{name: red, port: 80}]}]
- kind: HTTPRoute
  name: no-host
  spec:
    parentRefs: [{name: named, port: 80}]
    hostnames: [other.test, labs.test]
    rules: [{backendRefs: [{name: red, port: 80}]}]

- kind: GRPCRoute
  name: calls
  spec:
    parentRefs: [{name: plain}]
    hostnames: [calls.test]
    rules:
      - {matches: [{method: {service: shop.Cart}}], backendRefs: [{name: red, port: 80}]}
      - {matches: [{method: {service: shop.Cart, method: Pay}}], backendRefs: [{name: green, port: 80}]}
      - matches: [{method: {service: shop.Cart, method: Pay}, headers: [{name: plan, value: paid}]}]
        backendRefs: [{name: blue, port: 80}]
      - {matches: [{method: {method: Check}}], backendRefs: [{name: blue, port: 80}]}
      - {matches: [{method: {service: shop.Gone}}], backendRefs: [{name: nobody, port: 80}]}
- kind: GRPCRoute
  name: lab-calls
  spec:
    parentRefs: [{name: named, sectionName: labs}]
    hostnames: [calls.labs.test]
    rules: [{backendRefs: [{name: green, port: 80}]}]
