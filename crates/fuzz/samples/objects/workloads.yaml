kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 2
  serviceName: db
  template:
    metadata: {labels: {app: db}, annotations: {kubernetes.io/ingress-bandwidth: 10M}}
    spec: {containers: [{name: db, ports: [{name: sql, containerPort: 5432, hostPort: 5432}]}]}
---
kind: Service
metadata: {name: db, namespace: shop}
spec:
  type: NodePort
  clusterIP: 10.96.0.21
  selector: {app: db}
  sessionAffinity: ClientIP
  ports: [{port: 5432, targetPort: sql}]
--- {kind: Endpoints, metadata: {name: old, namespace: shop}, subsets: [{addresses: [{ip: 192.0.2.9}], ports: [{port: 1}]}]}
