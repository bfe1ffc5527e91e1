# A policy's namespace need not be declared. Labels may look like numbers.
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {version: 2, canary: true}}
  ingress:
    - form: [{podSelector: {}}]
      ports: [{port: 80, protcol: UDP}]
egress: [{}]
---
apiVersion: crd.projectcalico.org/v1
kind: NetworkPolicy
metadata: {name: of-another-kind}
---
kind: ClusterNetworkPolicy
metadata: {name: newer, namespace: ignored}
spec:
  tier: Admin
  priority: "10"
  subject: {namespaces: {}}
  ingress: [{action: Deny, from: [{serviceAccounts: {}}]}]
#> apply
#= skipped 1 NetworkPolicy
#= warning step:9: NetworkPolicy shop/web: egress is not a known field and has no effect; check its spelling and indent
#= warning step:7: NetworkPolicy shop/web: spec.ingress[0].form is not a known field and has no effect; check its spelling and indent
#= warning step:8: NetworkPolicy shop/web: spec.ingress[0].ports[0].protcol is not a known field and has no effect; check its spelling and indent
#= warning step:21: ClusterNetworkPolicy newer: spec.ingress[0].from[0].serviceAccounts is not a known field and has no effect; check its spelling and indent
#= + ClusterNetworkPolicy newer
#= + Namespace shop
#= + NetworkPolicy shop/web
#= + Problem ClusterNetworkPolicy newer Unsupported
kind: NetworkPolicy
metadata: {name: a}
spec:
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelecter: {}
---
kind: NetworkPolicy
metadata: {name: b}
spec:
  egress:
    - {}
    - to:
        - ipBlock:
            cidr: 10.0.0.0/8
            except:
              - 192.168.0.0/16
---
{kind: NetworkPolicy, metadata: {name: c}, spec: {ingress: [{from: [null]}]}}
---
{kind: NetworkPolicy, metadata: {name: d}, spec: {ingress: [{ports: [{port: "80"}]}]}}
---
{kind: NetworkPolicy, metadata: {name: e}, spec: {ingress: {from: []}}}
---
{kind: NetworkPolicy, metadata: {name: f}, spec: {podSelector: {app: web}, policyTypes: [ingress]}}
---
{kind: ClusterNetworkPolicy, metadata: {name: g}, spec: {tier: Admin, subject: {namespaces: {}}}}
---
kind: ClusterNetworkPolicy
metadata: {name: h}
spec:
  tier: Admin
  priority: 1
  subject: {namespaces: {}}
  egress:
    - to: [{namespaces: {}}]
      action: Allow
#> apply
#= error step:7: NetworkPolicy default/a: spec.ingress[0].from[1] names no peer; give it a podSelector, a namespaceSelector or an ipBlock (and spec.ingress[0].from[1].namespaceSelecter is not a known field and has no effect; check its spelling and indent)
#= error step:18: NetworkPolicy default/b: spec.egress[1].to[0].ipBlock.except[0] is 192.168.0.0/16, which is not a proper part of 10.0.0.0/8; use a smaller range within cidr
#= error step:20: NetworkPolicy default/c: spec.ingress[0].from[0] names no peer; give it a podSelector, a namespaceSelector or an ipBlock
#= error step:22: NetworkPolicy default/d: spec.ingress[0].ports[0].port is "80"; write a number without quotes, or a name of up to 15 lower-case letters, digits and dashes
#= error step:24: NetworkPolicy default/e: spec.ingress is a map; it must be a list, with `- ` before each item
#= error step:26: NetworkPolicy default/f: spec.policyTypes[0] is "ingress"; use Ingress or Egress (and spec.podSelector.app is not a known field and has no effect; check its spelling and indent)
#= error step:28: ClusterNetworkPolicy g: spec.priority is missing; use a number from 0 to 1000
#= error step:38: ClusterNetworkPolicy h: spec.egress[0].action is "Allow"; use Accept, Deny or Pass
#> delete cnp newer
#= - ClusterNetworkPolicy newer
#= - Problem ClusterNetworkPolicy newer Unsupported
#> delete namespace shop
#= - Namespace shop
#= - NetworkPolicy shop/web
