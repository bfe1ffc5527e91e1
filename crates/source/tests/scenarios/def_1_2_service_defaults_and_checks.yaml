kind: List
items:
  - {kind: Pod, metadata: {name: a, labels: {app: a}}}
  - kind: Service
    metadata: {name: plain}
    spec:
      selector: {app: a}
      ports:
        - {name: absent, port: 80}
        - {name: zero, port: 81, targetPort: 0}
        - {name: empty, port: 82, targetPort: ""}
        - {name: quoted, port: "83", targetPort: "8083"}
  - kind: Service
    metadata: {name: sticky}
    spec: {ports: [{port: 80}], sessionAffinity: ClientIP, internalTrafficPolicy: Local}
  - {kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.org, selector: {app: a}}}
#> apply
#= + Endpoint default/plain [absent:80/TCP,zero:81/TCP,empty:82/TCP,quoted:8083/TCP] 10.244.0.2 ready serving node=node-0
#= + Pod default/a 10.244.0.2 on node-0
#= + Service default/alias [] alias=example.org
#= + Service default/plain [absent:80/TCP,zero:81/TCP,empty:82/TCP,quoted:83/TCP] ips=10.107.41.72
#= + Service default/sticky [:80/TCP] ips=10.100.101.73 internal-policy=Local affinity=10800

# Every fault is told, and not even the good object is applied.
kind: List
items:
  - {kind: Service, metadata: {name: good}, spec: {ports: [{port: 80}]}}
  - {kind: Service, metadata: {name: unnamed}, spec: {ports: [{name: a, port: 80}, {port: 81}]}}
  - {kind: Service, metadata: {name: twice}, spec: {ports: [{name: a, port: 80}, {name: b, port: 80}]}}
  - {kind: Service, metadata: {name: large}, spec: {ports: [{port: 65536}]}}
  - {kind: Service, metadata: {name: none}, spec: {}}
  - {kind: Service, metadata: {name: lower}, spec: {ports: [{port: 53, protocol: udp}]}}
  - {kind: Service, metadata: {name: Upper}}
  - {kind: service, metadata: {name: kind}}
  - {kind: Service, metadata: {name: map}, spec: {ports: {port: 80}}}
  - {kind: Service, metadata: {name: nested}, spec: {ports: [{port: 80}], selector: {matchLabels: {app: a}}}}
  - {kind: Service, metadata: {name: float}, spec: {ports: [{port: 80}], selector: {version: 1.10}}}
#> apply
#= error step:5: Service default/unnamed: spec.ports[1].name is missing; it must be a name of its own, because the Service has several ports
#= error step:6: Service default/twice: spec.ports[1] repeats port 80/TCP; remove one of the two
#= error step:7: Service default/large: spec.ports[0].port is 65536; it must be a whole number from 1 to 65535
#= error step:8: Service default/none: spec.ports is missing; it must be a list of at least one port, unless clusterIP is None
#= error step:9: Service default/lower: spec.ports[0].protocol is "udp"; it must be one of TCP, UDP, SCTP
#= error step:10: Service: metadata.name is "Upper"; it must be at most 253 lower-case letters, digits and inner dashes and dots
#= error step:11: kind is "service"; it must be spelled Service
#= error step:12: Service default/map: spec.ports is a map; it must be a list, with `- ` before each item
#= error step:13: Service default/nested: spec.selector.matchLabels is a map; it must be text
#= error step:14: Service default/float: spec.selector.version is 1.1; it must be text; put it in quotes

kind: Service
metadata: {name: typo}
spec:
  selecter: {app: a}
  ports: [{port: 80, targetport: 8080}]
---
apiVersion: serving.knative.dev/v1
kind: Service
---
kind: ConfigMap
---
apiVersion: apps/v1
kind: Deploymnet
#> apply
#= skipped 1 ConfigMap
#= skipped 1 Deploymnet
#= skipped 1 Service
#= warning step:4: Service default/typo: spec.selecter is not a known field and has no effect; check its spelling and indent
#= warning step:5: Service default/typo: spec.ports[0].targetport is not a known field and has no effect; check its spelling and indent
#= warning step:12: Kubernetes has no kind Deploymnet; check its spelling
#= + Service default/typo [:80/TCP] ips=10.110.53.235
