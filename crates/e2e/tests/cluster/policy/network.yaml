# Played in order by cases.rs; sweep.rs explains `expect`. Neighbours expect different things, so that a case
# cannot pass on the rules of the one before.

- case: nothing is isolated at first

- case: a namespace denies ingress by default
  policies: [&closed {in: x, podSelector: {}, policyTypes: [Ingress]}]
  expect: [deny any > x]

- case: a namespace denies both directions by default
  policies: [{in: x, podSelector: {}, policyTypes: [Ingress, Egress]}]
  expect: [deny any > x, deny x > any]

- case: deleting a policy ends it

- case: a pod selector means the policy's own namespace
  policies: [{in: x, podSelector: &a {matchLabels: {pod: a}}, ingress: [{from: [{podSelector: &b {matchLabels: {pod: b}}}]}]}]
  expect: [deny any > x/a, allow x/b > x/a]

- case: one pod is opened to all pods, in a closed namespace
  policies: [*closed, {in: x, podSelector: *a, ingress: [{from: [{podSelector: {}, namespaceSelector: {}}]}]}]
  expect: [deny any > x/b x/c]

- case: an empty namespace selector matches all pods
  policies: [{in: x, podSelector: *a, ingress: [{from: [{namespaceSelector: {}}]}]}]

- case: a namespace selector admits that namespace alone
  policies: [{in: x, podSelector: *a, ingress: [{from: [&from-y {namespaceSelector: &y {matchLabels: {ns: y}}}]}]}]
  expect: [deny x z > x/a]

- case: a pod selector with an expression
  policies:
    - {in: x, podSelector: *a, ingress: [{from: [{podSelector: {matchExpressions: [{key: pod, operator: In, values: [b]}]}}]}]}
  expect: [deny any > x/a, allow x/b > x/a]

- case: a namespace selector with an expression
  policies:
    - {in: x, podSelector: *a, ingress: [{from: [{namespaceSelector: {matchExpressions: [{key: ns, operator: In, values: [y]}]}}]}]}
  expect: [deny x z > x/a]

- case: two peers are either one
  policies:
    - in: x
      podSelector: *a
      ingress: [{from: [{namespaceSelector: &not-x {matchExpressions: [{key: ns, operator: NotIn, values: [x]}]}}, {podSelector: *b}]}]
  expect: [deny x/c > x/a]

- case: two selectors in one peer must both match
  policies: [{in: x, podSelector: *a, ingress: [{from: [{namespaceSelector: *not-x, podSelector: *b}]}]}]
  expect: [deny any > x/a, allow y/b z/b > x/a]

- case: several pods of several namespaces
  policies:
    - in: x
      podSelector: *a
      ingress: [{from: [{namespaceSelector: *not-x, podSelector: {matchExpressions: [{key: pod, operator: In, values: [b, c]}]}}]}]
  expect: [deny x y/a z/a > x/a]

- case: several pod selectors
  policies: [{in: x, podSelector: *a, ingress: [{from: [{podSelector: *b}, {podSelector: {matchLabels: {pod: c}}}]}]}]
  expect: [deny y z > x/a]

- case: one pod of another namespace
  policies: [{in: x, podSelector: *a, ingress: [{from: [&y-a {namespaceSelector: *y, podSelector: *a}]}]}]
  expect: [deny any > x/a, allow y/a > x/a]

- case: one port of each protocol, from one namespace
  policies:
    - &one-port
      in: x
      podSelector: *a
      ingress: [{from: [*from-y], ports: [{port: 8081}, {port: 8081, protocol: UDP}, {port: 8081, protocol: SCTP}]}]
  expect: [deny any > x/a, allow y > x/a on tcp/8081 udp/8081 sctp/8081]

- case: a second policy for the same pod adds a port
  policies: [*one-port, {in: x, podSelector: *a, ingress: [{from: [*from-y], ports: [{port: 8080}]}]}]
  expect: [deny any > x/a, allow y > x/a on tcp udp/8081 sctp/8081]

- case: an empty rule allows everything
  policies: [&open {in: x, podSelector: {}, ingress: [{}]}]

- case: the same policy is changed to allow nothing
  policies: [{in: x, podSelector: {}, ingress: []}]
  expect: [deny any > x]

- case: a named port for ingress
  policies: [{in: x, podSelector: {}, ingress: [{ports: [{port: tcp-8081}]}]}]
  expect: [deny any > x, allow any > x on tcp/8081]

- case: a named port from one namespace
  policies: [{in: x, podSelector: *a, ingress: [{from: [*from-y], ports: [{port: tcp-8080}]}]}]
  expect: [deny any > x/a, allow y > x/a on tcp/8080]

- case: a named port for egress, which only pods have
  policies: [{in: x, podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: tcp-8080}]}]}]
  expect: [deny x > any, allow x > pods on tcp/8080]

- case: a name of another protocol matches nothing, and a range includes its ends
  policies: [{in: x, podSelector: *a, ingress: [{ports: [{port: udp-8080}, {protocol: UDP, port: 8000, endPort: 8080}]}]}]
  expect: [deny any > x/a, allow any > x/a on udp/8080]

- case: a namespace lacks a label
  policies: [&by-namespace {in: x, podSelector: *a, ingress: [{from: [{namespaceSelector: &new {matchLabels: {new: label}}}]}]}]
  expect: [deny any > x/a]

- case: the namespace gets the label
  policies: [*by-namespace]
  labels: {y: {new: label}}
  expect: [deny x z > x/a]

- case: a client lacks a label
  policies: [&by-pod {in: x, podSelector: *a, ingress: [{from: [{podSelector: *new}]}]}]
  expect: [deny any > x/a]

- case: the client gets the label
  policies: [*by-pod]
  labels: {x/c: {new: label}}
  expect: [deny any > x/a, allow x/c > x/a]

- case: a policy selects no pod
  policies: [&by-subject {in: x, podSelector: *new}]

- case: a pod gets the label that isolates it
  policies: [*by-subject]
  labels: {x/a: {new: label}}
  expect: [deny any > x/a]

- case: an empty pod selector keeps other namespaces out
  policies: [{in: x, podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}]
  expect: [deny y z > x]

- case: one pod has no egress
  policies: [{in: x, podSelector: *a, policyTypes: [Egress]}]
  expect: [deny x/a > any]

- case: a namespace has no egress
  policies: [{in: x, podSelector: {}, policyTypes: [Egress]}]
  expect: [deny x > any]

- case: both directions in one policy
  policies: [{in: x, podSelector: *a, ingress: [{from: [{podSelector: *b}]}], egress: [{ports: [{port: 8080}]}]}]
  expect: [deny any > x/a, allow x/b > x/a, deny x/a > any, allow x/a > any on tcp/8080]

- case: egress to one pod of another namespace
  policies: [&to-y-a {in: x, podSelector: *a, policyTypes: [Egress], egress: [{to: [*y-a]}]}]
  expect: [deny x/a > any, allow x/a > y/a]

- case: the client's egress denies what the server's ingress allows
  policies:
    - *to-y-a
    - {in: y, podSelector: *a, ingress: &from-x-a [{from: [{namespaceSelector: {matchLabels: {ns: x}}, podSelector: *a}]}]}
    - {in: y, podSelector: *b, ingress: *from-x-a}
  expect: [deny x/a > any, deny any > y/a y/b, allow x/a > y/a]

- case: every port of one protocol
  policies: [{in: x, podSelector: *a, ingress: [{ports: [{protocol: TCP}]}]}]
  expect: [deny any > x/a on udp sctp]

- case: ingress on one port
  policies: [&in-8080 {in: x, podSelector: {}, ingress: [{ports: [{port: 8080}]}]}]
  expect: [deny any > x, allow any > x on tcp/8080]

- case: a policy that allows all ingress outweighs it
  policies: [*in-8080, *open]

- case: egress on one port
  policies: [&out-8080 {in: x, podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 8080}]}]}]
  expect: [deny x > any, allow x > any on tcp/8080]

- case: a policy that allows all egress outweighs it
  policies: [*out-8080, {in: x, podSelector: {}, policyTypes: [Egress], egress: [{}]}]

- case: egress to a pod by its addresses
  policies:
    - &to-y-b {in: x, podSelector: *a, policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: $y/b-4/32}}, {ipBlock: {cidr: "$y/b-6/128"}}]}]}
  expect: [deny x/a > any, allow x/a > y/b]

- case: egress to the pod network, with an exception
  policies:
    - &except-y-b
      in: x
      podSelector: *a
      policyTypes: [Egress]
      egress:
        - to:
            - ipBlock: {cidr: 10.244.0.0/16, except: [$y/b-4/32]}
            - ipBlock: {cidr: "fd00:10:244::/56", except: ["$y/b-6/128"]}
  expect: [deny x/a > y/b node2 outside]

- case: another policy allows the exception
  policies: [*except-y-b, *to-y-b]
  expect: [deny x/a > node2 outside]

- case: a pod may send anywhere
  policies: [&sends {in: x, podSelector: *a, policyTypes: [Egress], egress: [{}]}]

- case: closing its ingress leaves its egress, and the replies
  policies: [*sends, {in: x, podSelector: *a}]
  expect: [deny any > x/a]

- case: SCTP is not taken for TCP in a closed namespace
  policies: [*closed, {in: x, podSelector: *a, ingress: [{ports: [{protocol: SCTP, port: 8081}]}]}]
  expect: [deny any > x, allow any > x/a on sctp/8081]

- case: a policy for SCTP alone isolates its pod
  policies: [{in: x, podSelector: *a, ingress: [{ports: [{protocol: SCTP, port: 8080}]}]}]
  expect: [deny any > x/a, allow any > x/a on sctp/8080]

- case: UDP is not taken for TCP
  policies: [{in: x, podSelector: *a, ingress: [{ports: [{protocol: UDP, port: 8081}]}]}]
  expect: [deny any > x/a, allow any > x/a on udp/8081]

- case: a namespace by the label with its name
  policies: [{in: x, podSelector: *a, ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: y}}}]}]}]
  expect: [deny x z > x/a]

- case: all namespaces but one, by that label
  policies:
    - in: x
      podSelector: *a
      policyTypes: [Egress]
      egress: [{to: [{namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [y]}]}}]}]
  expect: [deny x/a > y node2 outside]

- case: a namespace that is audited drops nothing
  policies: [*closed]
  labels: {x: {podwire.io/policy: audit}}

- case: the audit ends
  policies: [*closed]
  expect: [deny any > x]
