# What the proxy's targets serve. The rig gives the Services their endpoints.
{kind: Service, metadata: {name: web}, spec: {clusterIP: None, ports: [{port: 80}]}}
--- {kind: Service, metadata: {name: raw}, spec: {clusterIP: None, ports: [{port: 80}]}}
--- {kind: Secret, metadata: {name: users}, data: {auth: YTp7UExBSU59b3BlbiBzZXNhbWU=}}
---
kind: Ingress
metadata: {name: plain}
spec:
  ingressClassName: nginx
  rules:
    - host: plain
      http: {paths: [{path: "/", pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]}
---
kind: Ingress
metadata: {name: raw}
spec:
  ingressClassName: nginx
  rules:
    - host: raw
      http: {paths: [{path: "/", pathType: ImplementationSpecific, backend: {service: {name: raw, port: {number: 80}}}}]}
---
kind: Ingress
metadata:
  name: locked
  annotations:
    nginx.ingress.kubernetes.io/auth-type: basic
    nginx.ingress.kubernetes.io/auth-secret: users
spec:
  ingressClassName: nginx
  rules:
    - host: locked
      http: {paths: [{path: "/", pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]}
---
kind: Ingress
metadata:
  name: moved
  annotations:
    nginx.ingress.kubernetes.io/permanent-redirect: https://$host/new$uri?from=$escaped_request_uri&$args
spec:
  ingressClassName: nginx
  rules:
    - host: moved
      http: {paths: [{path: "/old", pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]}
---
kind: Ingress
metadata:
  name: filtered
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2/$1?host=$http_host&item=$2
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/session-cookie-name: route
    nginx.ingress.kubernetes.io/enable-cors: "true"
    nginx.ingress.kubernetes.io/cors-allow-origin: https://*.shop.example
spec:
  ingressClassName: nginx
  rules:
    - host: filtered
      http: {paths: [{path: "/v1/(.*)/(.*)", pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]}
---
kind: Ingress
metadata:
  name: canary
  annotations:
    nginx.ingress.kubernetes.io/canary: "true"
    nginx.ingress.kubernetes.io/canary-by-cookie: new
spec:
  ingressClassName: nginx
  rules:
    - host: filtered
      http: {paths: [{path: "/v1/(.*)/(.*)", pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}]}
