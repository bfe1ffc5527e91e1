apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  nodeName: node-0
  containers:
    - name: client
      image: none
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations: {lab.podwire.io/silent: "80"}
    spec:
      nodeSelector: {role: server}
      containers:
        - name: web
          image: none
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http, nodePort: 30080}
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {role: server}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {role: server}
