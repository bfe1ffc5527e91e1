kind: Ingress
metadata:
  name: api
  namespace: shop
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2?a=${host}%20
    nginx.ingress.kubernetes.io/auth-url: http://auth.shop:8080/$request_uri
    nginx.ingress.kubernetes.io/auth-signin: https://$host/in
    nginx.ingress.kubernetes.io/allowlist-source-range: 10.0.0.0/8, 192.0.2.99
    nginx.ingress.kubernetes.io/proxy-body-size: 8m
    nginx.ingress.kubernetes.io/limit-rps: "20"
    nginx.ingress.kubernetes.io/enable-cors: "true"
    nginx.ingress.kubernetes.io/cors-allow-origin: https://*.shop.example:8443
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/session-cookie-max-age: "60"
spec:
  ingressClassName: podwire
  tls: [{hosts: [api.example], secretName: api}]
  rules:
    - host: api.example
      http:
        paths:
          - path: /v1(/|$)(.*)
            pathType: ImplementationSpecific
            backend: {service: {name: web, port: {name: http}}}
