#> cluster 3 ipv4
kind: List
items:
  - {kind: Pod, metadata: {name: pinned, namespace: shop}, spec: {nodeName: node-2}}
  - {kind: Pod, metadata: {name: host}, spec: {nodeName: node-1, hostNetwork: true}}
  - {kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, ordinals: {start: 5}, template: {}}}
  - {kind: Deployment, metadata: {name: web}, spec: {replicas: "3", template: {}}}
  - {kind: Deployment, metadata: {name: off}, spec: {replicas: 0, template: {}}}
  - {kind: ReplicaSet, metadata: {name: web}, spec: {template: {}}}
  - {kind: DaemonSet, metadata: {name: each}, spec: {template: {}}}
  - {kind: Job, metadata: {generateName: once-}, spec: {parallelism: 2, template: {}}}
  - {kind: CronJob, metadata: {name: nightly}, spec: {jobTemplate: {spec: {template: {}}}}}
  - {kind: CronJob, metadata: {name: paused}, spec: {suspend: yes, jobTemplate: {spec: {template: {}}}}}
#> apply
#= + Namespace shop
#= + Pod default/db-5 10.244.0.2 on node-0
#= + Pod default/db-6 10.244.1.2 on node-1
#= + Pod default/each-node-0 10.244.0.3 on node-0
#= + Pod default/each-node-1 10.244.1.3 on node-1
#= + Pod default/each-node-2 10.244.2.2 on node-2
#= + Pod default/host 192.168.77.11 on node-1
#= + Pod default/nightly-0 10.244.2.3 on node-2
#= + Pod default/once-0 10.244.0.4 on node-0
#= + Pod default/once-1 10.244.1.4 on node-1
#= + Pod default/web-0 10.244.2.4 on node-2
#= + Pod default/web-1 10.244.0.5 on node-0
#= + Pod default/web-2 10.244.1.5 on node-1
#= + Pod default/web-replicaset-0 10.244.2.5 on node-2
#= + Pod shop/pinned 10.244.2.6 on node-2

# Pods that remain keep their node and address.
{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, ordinals: {start: 6}, template: {}}}
#> apply
#= - Pod default/db-5 10.244.0.2 on node-0
#= + Pod default/db-7 10.244.0.2 on node-0
#> delete Namespace shop
#= - Namespace shop
#= - Pod shop/pinned 10.244.2.6 on node-2
#> delete DaemonSet each
#= - Pod default/each-node-0 10.244.0.3 on node-0
#= - Pod default/each-node-1 10.244.1.3 on node-1
#= - Pod default/each-node-2 10.244.2.2 on node-2

kind: List
items:
  - {kind: Deployment, metadata: {name: many}, spec: {replicas: 1000000000, template: {}}}
  - {kind: Deployment, metadata: {name: hollow}, spec: {}}
  - {kind: Pod, metadata: {name: lost}, spec: {nodeName: worker}}
#> apply
#= error step:3: Deployment default/many: spec.replicas is 1000000000; it must be a whole number from 0 to 20000
#= error step:4: Deployment default/hollow: spec.template is missing; it must be the template of its pods
#= error step:5: Pod default/lost: nodeName is worker, but the nodes are node-0, node-1, node-2
