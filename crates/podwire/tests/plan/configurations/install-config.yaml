apiVersion: v1
baseDomain: example.org
metadata:
  name: shop
controlPlane: {name: master, replicas: 3}
compute:
  - {name: worker, replicas: 40}
networking:
  networkType: OVNKubernetes
  clusterNetwork:
    - cidr: 100.64.0.0/18
      hostPrefix: 23
  machineNetwork:
    - cidr: 10.0.0.0/24
pullSecret: not-to-be-shown
