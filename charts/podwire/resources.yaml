# The fields of podwire's resources. templates/crds.yaml makes a definition of each kind.

shared:
  names: &names
    type: array
    items: {type: string}
  selectors: &selectors
    type: array
    items:
      type: object
      x-kubernetes-map-type: atomic
      properties:
        matchLabels: {type: object, additionalProperties: {type: string}}
        matchExpressions:
          type: array
          items:
            type: object
            required: [key, operator]
            properties:
              key: {type: string}
              operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
              values: *names
  asn: &asn {type: integer, format: int64, minimum: 0, maximum: 4294967295}
  count: &count {type: integer, format: int64}
  coverage: &coverage
    ipAddressPools:
      <<: *names
      description: Pools by name. With neither names nor selectors, all pools.
    ipAddressPoolSelectors:
      <<: *selectors
      description: Pools by label, besides those named.
    nodeSelectors:
      <<: *selectors
      description: Only nodes that match one of these announce. Without any, all.
    serviceSelectors:
      <<: *selectors
      description: Only Services that match one of these are announced. Without any, all.

kinds:
  IPAddressPool:
    description: Addresses for Services of type LoadBalancer. They are announced once an advertisement covers the pool.
    required: [addresses]
    columns:
      - {name: Addresses, type: string, jsonPath: .spec.addresses}
      - {name: Auto Assign, type: boolean, jsonPath: .spec.autoAssign}
      - {name: Used IPv4, type: integer, jsonPath: .status.assignedIPv4}
      - {name: Free IPv4, type: integer, jsonPath: .status.availableIPv4}
      - {name: Used IPv6, type: integer, priority: 1, jsonPath: .status.assignedIPv6}
      - {name: Free IPv6, type: integer, priority: 1, jsonPath: .status.availableIPv6}
    spec:
      addresses:
        <<: *names
        minItems: 1
        maxItems: 10000
        description: Each a CIDR, or FIRST-LAST as in 192.0.2.10-192.0.2.20.
      autoAssign:
        type: boolean
        default: true
        description: false keeps the pool for Services that ask for it, or for one of its addresses.
      avoidBuggyIPs:
        type: boolean
        description: IPv4 addresses that end in .0 or .255 are not handed out.
      serviceAllocation:
        type: object
        description: The Services that the pool is for.
        properties:
          priority:
            type: integer
            minimum: 0
            description: Among pools that fit, the lowest comes first, and one without a priority last.
          namespaces:
            <<: *names
            description: Namespaces by name.
          namespaceSelectors:
            <<: *selectors
            description: Namespaces by label, besides those named.
          serviceSelectors:
            <<: *selectors
            description: Only Services that match one of these.
    status:
      assignedIPv4: *count
      assignedIPv6: *count
      availableIPv4: *count
      availableIPv6: *count

  L2Advertisement:
    description: Has one node answer ARP and NDP for each address of some pools.
    columns:
      - {name: Pools, type: string, jsonPath: .spec.ipAddressPools}
      - {name: Interfaces, type: string, jsonPath: .spec.interfaces}
    spec:
      <<: *coverage
      interfaces:
        <<: *names
        description: The links to answer on. Without any, each node chooses.

  BGPAdvertisement:
    description: Announces the addresses of some pools to BGP peers.
    columns:
      - {name: Pools, type: string, jsonPath: .spec.ipAddressPools}
      - {name: Peers, type: string, jsonPath: .spec.peers}
    spec:
      <<: *coverage
      aggregationLength:
        type: integer
        minimum: 1
        maximum: 32
        default: 32
        description: The prefix length of IPv4 routes. With serviceSelectors it must be 32.
      aggregationLengthV6:
        type: integer
        minimum: 1
        maximum: 128
        default: 128
        description: The prefix length of IPv6 routes. With serviceSelectors it must be 128.
      localPref:
        <<: *asn
        description: LOCAL_PREF, for peers of the same AS.
      communities:
        <<: *names
        maxItems: 200
        description: Each as in 65000:100 or large:65000:1:2, or a name from one of MetalLB's Community objects.
      peers:
        <<: *names
        description: BGPPeers by name. Without any, all.

  BGPPeer:
    description: A router that nodes open a BGP session with.
    required: [myASN]
    # A peer that agents cannot use ends its sessions on all nodes at once, so the usual slips are refused here.
    rules:
      - rule: has(self.peerASN) != has(self.dynamicASN)
        message: set either peerASN or dynamicASN
      - rule: "!(has(self.password) && has(self.passwordSecret))"
        message: set either password or passwordSecret
    # These bind only an edit of a peer that met them. A new one has no session to lose, and gets a condition.
    edits:
      - rule: has(self.peerAddress)
        message: peerAddress is needed
      - rule: self.myASN != 0 && (!has(self.peerASN) || self.peerASN != 0)
        message: no AS has the number 0
      - rule: "!has(self.sourceAddress) || has(self.peerAddress) && self.sourceAddress.contains(':') == self.peerAddress.contains(':')"
        message: sourceAddress and peerAddress must be of one family
      - rule: "!has(self.password) || size(bytes(self.password)) <= 80"
        message: a password has at most 80 bytes
      - rule: (!has(self.vrf) || self.vrf == '') && (!has(self.interface) || self.interface == '')
        message: podwire has neither VRFs nor unnumbered sessions
    columns:
      - {name: Address, type: string, jsonPath: .spec.peerAddress}
      - {name: Peer ASN, type: integer, jsonPath: .spec.peerASN}
      - {name: My ASN, type: integer, jsonPath: .spec.myASN}
    spec:
      myASN:
        <<: *asn
        description: The nodes' AS number.
      localASN:
        <<: *asn
        description: Takes the place of myASN.
      peerASN:
        <<: *asn
        description: The router's AS number. Set this or dynamicASN.
      dynamicASN:
        type: string
        enum: [internal, external]
        description: internal expects the nodes' own AS number, and external any other.
      peerAddress: {type: string, anyOf: &address [{format: ipv4}, {format: ipv6}], description: The router's IPv4 or IPv6 address.}
      peerPort: {type: integer, minimum: 1, maximum: 65535, default: 179}
      sourceAddress: {type: string, anyOf: *address, description: The address to connect from. It fits one node only.}
      routerID: {type: string, format: ipv4, description: "The node's BGP identifier, written like an IPv4 address."}
      holdTime:
        type: string
        description: At least 3s, or 0s for none. Without one, three times keepaliveTime, or else 90s.
      keepaliveTime: {type: string, description: "Without one, a third of the hold time."}
      connectTime: {type: string, description: The longest wait between two attempts to connect.}
      password:
        type: string
        description: For TCP MD5, up to 80 bytes. Whoever may read this object sees it, so prefer passwordSecret.
      passwordSecret:
        type: object
        x-kubernetes-map-type: atomic
        description: A Secret with the key password. It must be listed in the chart's value bgp.secrets.
        required: [name]
        properties:
          name: {type: string}
          namespace: {type: string}
      ebgpMultiHop: {type: boolean, description: The router is of another AS and more than one hop away.}
      enableGracefulRestart:
        type: boolean
        description: The router keeps the routes while an agent restarts, unless this is false.
      dualStackAddressFamily:
        type: boolean
        description: Announce both families over this session, and not only the family of peerAddress.
      disableMP: {type: boolean, description: Overrides dualStackAddressFamily.}
      nodeSelectors:
        <<: *selectors
        description: Only nodes that match one of these connect. Without any, all.
      bfdProfile: {type: string, description: Not supported. The session runs without BFD.}
      interface: {type: string, description: Not supported. A peer that has it is left out.}
      vrf: {type: string, description: Not supported. A peer that has it is left out.}
