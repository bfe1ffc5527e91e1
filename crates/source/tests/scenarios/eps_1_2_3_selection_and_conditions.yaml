kind: List
items:
  - {kind: Pod, metadata: {name: ready, labels: &web {app: web, tier: front}}, spec: {nodeName: node-1}}
  - {kind: Pod, metadata: {name: unready, labels: *web}, status: {conditions: [{type: Ready, status: "False"}]}}
  - {kind: Pod, metadata: {name: leaving, labels: *web, deletionTimestamp: 2025-01-01T00:00:00Z}, spec: {nodeName: node-0}}
  - {kind: Pod, metadata: {name: done, labels: *web}, status: {phase: Succeeded}}
  - {kind: Pod, metadata: {name: half, labels: {app: web}}, spec: {nodeName: node-0}}
  - {kind: Pod, metadata: {name: away, namespace: other, labels: *web}, spec: {nodeName: node-0}}
  - {kind: Service, metadata: {name: web}, spec: {selector: *web, ports: [{port: 80}]}}
  - {kind: Service, metadata: {name: all}, spec: {selector: *web, ports: [{port: 80}], publishNotReadyAddresses: true}}
  - {kind: Service, metadata: {name: nobody}, spec: {selector: {}, ports: [{port: 80}]}}
#> apply
#= + Endpoint default/all [:80/TCP] 10.244.0.3 ready serving terminating node=node-0
#= + Endpoint default/all [:80/TCP] 10.244.0.4 ready node=node-0
#= + Endpoint default/all [:80/TCP] 10.244.1.2 ready serving node=node-1
#= + Endpoint default/web [:80/TCP] 10.244.0.3 serving terminating node=node-0
#= + Endpoint default/web [:80/TCP] 10.244.0.4 node=node-0
#= + Endpoint default/web [:80/TCP] 10.244.1.2 ready serving node=node-1
#= + Namespace other
#= + Pod default/half 10.244.0.2 on node-0
#= + Pod default/leaving 10.244.0.3 on node-0
#= + Pod default/ready 10.244.1.2 on node-1
#= + Pod default/unready 10.244.0.4 on node-0
#= + Pod other/away 10.244.0.5 on node-0
#= + Service default/all [:80/TCP] ips=10.111.101.31
#= + Service default/nobody [:80/TCP] ips=10.101.203.31
#= + Service default/web [:80/TCP] ips=10.99.114.191

# The pod changes in place.
{kind: Pod, metadata: {name: unready, labels: {app: web, tier: front}}, status: {conditions: [{type: Ready, status: True}]}}
#> apply
#= - Endpoint default/all [:80/TCP] 10.244.0.4 ready node=node-0
#= - Endpoint default/web [:80/TCP] 10.244.0.4 node=node-0
#= + Endpoint default/all [:80/TCP] 10.244.0.4 ready serving node=node-0
#= + Endpoint default/web [:80/TCP] 10.244.0.4 ready serving node=node-0
#> delete Node node-1
#= - Endpoint default/web [:80/TCP] 10.244.1.2 ready serving node=node-1
#= - Node node-1 192.168.77.11 pods=10.244.1.0/24 mtu=1500 ready
