# Played once for each tier, like network.yaml.

- case: $tier, a named port for ingress
  policies:
    - tier: $tier
      priority: 1
      subject: &x {namespaces: {matchLabels: {ns: x}}}
      ingress:
        - {action: Accept, from: [&y {namespaces: {matchLabels: {ns: y}}}], protocols: [{destinationNamedPort: udp-8081}]}
        - {action: Deny, from: [*y]}
  expect: [deny y > x, allow y > x on udp/8081]

- case: $tier, a named port for egress
  policies:
    - tier: $tier
      priority: 1
      subject: *x
      egress: [{action: Accept, to: [*y], protocols: [{destinationNamedPort: tcp-8080}]}, {action: Deny, to: [*y]}]
  expect: [deny x > y, allow x > y on tcp/8080]

- case: $tier, nodes are accepted, passed and denied by port
  policies:
    - tier: $tier
      priority: 1
      subject: &x-a {pods: {namespaceSelector: {matchLabels: {ns: x}}, podSelector: {matchLabels: {pod: a}}}}
      egress:
        - {action: Accept, to: [&linux {nodes: {matchLabels: {kubernetes.io/os: linux}}}], protocols: [{tcp: {destinationPort: {number: 8080}}}]}
        - {action: Pass, to: [*linux], protocols: [{udp: {destinationPort: {number: 8081}}}]}
        - {action: Deny, to: [*y, *linux]}
  expect: [deny x/a > y node2, allow x/a > node2 on tcp/8080 udp/8081]

- case: $tier, a pod's own node is asked like any other
  policies:
    - {tier: $tier, priority: 1, subject: *x, egress: [{action: Deny, to: [{nodes: {matchLabels: {kubernetes.io/hostname: node2}}}]}]}
  expect: [deny x > node2]

- case: $tier, networks match pods too
  policies:
    - &only-y
      tier: $tier
      priority: 1
      subject: *x-a
      egress:
        - &to-y {action: Accept, to: [{namespaces: {matchLabels: {ns: y}, matchExpressions: [{key: barred, operator: DoesNotExist}]}}]}
        - &nowhere {action: Deny, to: [{networks: [0.0.0.0/0, "::/0"]}]}
  expect: [deny x/a > any, allow x/a > y]

- case: $tier, a namespace is relabelled out of a rule
  policies: [*only-y]
  labels: {y: {barred: now}}
  expect: [deny x/a > any]

- case: $tier, it comes back, and one pod is accepted by its addresses
  policies:
    - {tier: $tier, priority: 1, subject: *x-a, egress: [{action: Accept, to: [{networks: [$z/b-4/32, "$z/b-6/128"]}]}, *to-y, *nowhere]}
  expect: [deny x/a > any, allow x/a > y z/b]
