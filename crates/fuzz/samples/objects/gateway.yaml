{kind: GatewayClass, metadata: {name: podwire}, spec: {controllerName: podwire.io/ingress}}
---
kind: Gateway
metadata: {name: shop, namespace: shop}
spec: {gatewayClassName: podwire, listeners: [{name: web, port: 80, protocol: HTTP, hostname: "*.example"}]}
---
kind: HTTPRoute
metadata: {name: cart, namespace: shop}
spec:
  parentRefs: [{name: shop}]
  hostnames: [shop.example]
  rules:
    - matches: [{path: {type: PathPrefix, value: /cart}, headers: [{type: RegularExpression, name: v, value: "a+"}]}]
      filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: b}]}}]
      backendRefs: [{name: web, port: 80, weight: 9}]
    - filters: [{type: RequestRedirect, requestRedirect: {scheme: https, port: 8443, statusCode: 301}}]
