#> cluster 1 dual
kind: List
items:
  - {kind: Service, metadata: {name: auto}, spec: {ports: [{port: 1}]}}
  - {kind: Service, metadata: {name: asked}, spec: {ports: [{port: 1}], clusterIP: 10.96.0.50}}
  - {kind: Service, metadata: {name: six}, spec: {ports: [{port: 1}], ipFamilies: [IPv6]}}
  - {kind: Service, metadata: {name: both}, spec: {ports: [{port: 1}], ipFamilies: [IPv6], ipFamilyPolicy: RequireDualStack}}
#> apply
#= + Service default/asked [:1/TCP] ips=10.96.0.50
#= + Service default/auto [:1/TCP] ips=10.105.251.57
#= + Service default/both [:1/TCP] ips=fd00:10:96::fdce,10.108.224.154
#= + Service default/six [:1/TCP] ips=fd00:10:96::916

# An address stays, whether it is named again or not, and when a family is added.
kind: List
items:
  - {kind: Service, metadata: {name: asked}, spec: {ports: [{port: 2}]}}
  - {kind: Service, metadata: {name: auto}, spec: {ports: [{port: 1}], ipFamilyPolicy: PreferDualStack}}
#> apply
#= - Service default/asked [:1/TCP] ips=10.96.0.50
#= - Service default/auto [:1/TCP] ips=10.105.251.57
#= + Service default/asked [:2/TCP] ips=10.96.0.50
#= + Service default/auto [:1/TCP] ips=10.105.251.57,fd00:10:96::b289

kind: List
items:
  - {kind: Service, metadata: {name: six}, spec: {ports: [{port: 1}], clusterIP: "fd00:10:96::7"}}
  - {kind: Service, metadata: {name: thief}, spec: {ports: [{port: 1}], clusterIP: 10.96.0.50}}
  - {kind: Service, metadata: {name: far}, spec: {ports: [{port: 1}], clusterIP: 10.43.0.5}}
  - {kind: Service, metadata: {name: split}, spec: {ports: [{port: 1}], clusterIP: 10.96.0.5, clusterIPs: [10.96.0.6]}}
  - {kind: Service, metadata: {name: crossed}, spec: {ports: [{port: 1}], clusterIP: 10.96.0.7, ipFamilies: [IPv6]}}
#> apply
#= error step:3: Service default/six: its clusterIP is fd00:10:96::916 and cannot change; delete the Service first
#= error step:4: Service default/thief: clusterIP 10.96.0.50 belongs to default/asked; choose another or leave it out
#= error step:5: Service default/far: clusterIP 10.43.0.5 is outside the Service ranges (10.96.0.0/12, fd00:10:96::/112); leave it out or add a ServiceCIDR
#= error step:6: Service default/split: spec.clusterIPs[0] is "10.96.0.6"; it must be the same as clusterIP
#= error step:7: Service default/crossed: spec.ipFamilies[0] is "IPv6"; it must be IPv4, like the address at that place in clusterIPs
#> delete Service asked
#= - Service default/asked [:2/TCP] ips=10.96.0.50

{kind: Service, metadata: {name: heir}, spec: {ports: [{port: 1}], clusterIP: 10.96.0.50}}
#> apply
#= + Service default/heir [:1/TCP] ips=10.96.0.50

#> cluster 1 ipv6
{kind: Service, metadata: {name: prefer}, spec: {ports: [{port: 1}], ipFamilyPolicy: PreferDualStack}}
#> apply
#= + Service default/prefer [:1/TCP] ips=fd00:10:96::66b9

{kind: Service, metadata: {name: require}, spec: {ports: [{port: 1}], ipFamilyPolicy: RequireDualStack}}
#> apply
#= error step:1: Service default/require: it needs IPv4, which the cluster lacks; use --families dual
