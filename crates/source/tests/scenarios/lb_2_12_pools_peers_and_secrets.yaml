# podwire's resources have no namespace, and MetalLB's have theirs. Only a Secret that a peer names counts.
apiVersion: podwire.io/v1alpha1
kind: IPAddressPool
metadata: {name: public, namespace: ignored}
spec: {addresses: [192.0.2.0/28], autoAsign: false}
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: public, namespace: metallb-system}
spec: {addresses: [198.51.100.0/28, 127.0.0.0/24]}
---
{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {name: all, namespace: metallb-system}}
---
{apiVersion: projectcalico.org/v3, kind: BGPPeer, metadata: {name: of-another-kind}}
---
kind: BGPPeer
metadata: {name: router}
spec: {myASN: 4200000000, peerASN: "64512", peerAddress: 192.0.2.99, passwordSecret: {name: podwire-bgp}}
---
{kind: Secret, metadata: {name: podwire-bgp, namespace: kube-system}, stringData: {password: sesame}}
---
{kind: Secret, metadata: {name: database, namespace: shop}, data: {password: not base64}}
#> apply
#= skipped 1 BGPPeer
#= skipped 1 Secret
#= warning step:5: IPAddressPool public: spec.autoAsign is not a known field and has no effect; check its spelling and indent
#= + BGPPeer router
#= + IPAddressPool metallb-system/public
#= + IPAddressPool public
#= + L2Advertisement metallb-system/all
#= + Namespace metallb-system
#= + Problem IPAddressPool metallb-system/public InvalidRange
#= + Secret kube-system/podwire-bgp
{kind: Secret, metadata: {name: podwire-bgp, namespace: kube-system}, data: {password: not base64}}
#> apply
#= - Secret kube-system/podwire-bgp
#= + Problem Secret kube-system/podwire-bgp Undecodable
kind: BGPPeer
metadata: {name: router}
spec:
  myASN: sixty
---
{kind: BGPAdvertisement, metadata: {name: all}, spec: {communities: "65000:1"}}
#> apply
#= error step:4: BGPPeer router: spec.myASN is "sixty"; it must be a whole number
#= error step:6: BGPAdvertisement all: spec.communities is "65000:1"; it must be a list, with `- ` before each item
#> delete bgppeer router
#= - BGPPeer router
#= - Problem Secret kube-system/podwire-bgp Undecodable
#> delete ipaddresspools metallb-system/public
#= - IPAddressPool metallb-system/public
#= - Problem IPAddressPool metallb-system/public InvalidRange
