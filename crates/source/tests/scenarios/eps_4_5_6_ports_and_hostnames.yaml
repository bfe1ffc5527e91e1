#> cluster 1 dual
kind: List
items:
  - kind: Pod
    metadata: {name: main, labels: &app {app: a}}
    spec:
      hostname: one
      subdomain: named
      containers: [{ports: [{name: web, containerPort: 8080}]}]
      initContainers: [{restartPolicy: Always, ports: [{name: web, containerPort: 1}]}]
  - kind: Pod
    metadata: {name: sidecar, labels: *app}
    spec:
      hostname: two
      subdomain: elsewhere
      initContainers:
        - {ports: [{name: web, containerPort: 1}]}
        - {restartPolicy: Always, ports: [{name: web, containerPort: 9090}]}
  - kind: Pod
    metadata: {name: udp, labels: *app}
    spec: {containers: [{ports: [{name: web, containerPort: 1, protocol: UDP}]}]}
  - kind: Service
    metadata: {name: named}
    spec: {selector: *app, ports: [{name: a, port: 80, targetPort: web}, {name: b, port: 81, targetPort: 7}]}
  - {kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db, template: {metadata: {labels: {app: db}}}}}
  - {kind: Service, metadata: {name: db}, spec: {clusterIP: None, ipFamilyPolicy: PreferDualStack, selector: {app: db}}}
#> apply
#= + Endpoint default/db [] 10.244.0.2 ready serving node=node-0 hostname=db-0
#= + Endpoint default/db [] fd00:10:244::2 ready serving node=node-0 hostname=db-0
#= + Endpoint default/named [a:8080/TCP,b:7/TCP] 10.244.0.3 ready serving node=node-0 hostname=one
#= + Endpoint default/named [a:9090/TCP,b:7/TCP] 10.244.0.4 ready serving node=node-0
#= + Endpoint default/named [b:7/TCP] 10.244.0.5 ready serving node=node-0
#= + Pod default/db-0 10.244.0.2,fd00:10:244::2 on node-0
#= + Pod default/main 10.244.0.3,fd00:10:244::3 on node-0
#= + Pod default/sidecar 10.244.0.4,fd00:10:244::4 on node-0
#= + Pod default/udp 10.244.0.5,fd00:10:244::5 on node-0
#= + Service default/db []
#= + Service default/named [a:80/TCP,b:81/TCP] ips=10.101.111.195
