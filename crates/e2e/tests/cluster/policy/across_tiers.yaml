# Played like network.yaml.

- case: the Admin tier denies what a NetworkPolicy allows
  policies:
    - tier: Admin
      priority: 10
      subject: &x {namespaces: {matchLabels: {ns: x}}}
      ingress: &deny-from [{action: Deny, from: &y [{namespaces: {matchLabels: {ns: y}}}]}]
      egress: &deny-to [{action: Deny, to: *y}]
    - &baseline {tier: Baseline, priority: 0, subject: *x, ingress: *deny-from, egress: *deny-to}
    - &own {in: x, podSelector: {}, ingress: [{from: &peers [{namespaceSelector: {matchLabels: {ns: y}}}]}], egress: [{to: *peers}]}
  expect: [deny any > x, deny x > any]

- case: it passes ingress on to the NetworkPolicy, which outweighs the Baseline
  policies:
    - {tier: Admin, priority: 10, subject: *x, ingress: &pass-from [{action: Pass, from: *y}], egress: *deny-to}
    - *baseline
    - *own
  expect: [deny any > x, deny x > any, allow y > x]

- case: it passes egress as well
  policies:
    - &passes {tier: Admin, priority: 10, subject: *x, ingress: *pass-from, egress: &pass-to [{action: Pass, to: *y}]}
    - *baseline
    - *own
  expect: [deny any > x, deny x > any, allow y > x, allow x > y]

- case: without the NetworkPolicy, the Baseline decides
  policies: [*passes, *baseline]
  expect: [deny y > x, deny x > y]

- case: the Admin tier accepts what a NetworkPolicy denies
  policies:
    - {tier: Admin, priority: 10, subject: *x, ingress: &accept-from [{action: Accept, from: *y}]}
    - {in: x, podSelector: {}}
  expect: [deny x z > x]

- case: the lower priority goes first
  policies:
    - &denies {tier: Admin, priority: 50, subject: *x, ingress: *deny-from, egress: *deny-to}
    - {tier: Admin, priority: 60, subject: *x, ingress: *pass-from, egress: *pass-to}
    - &lenient {tier: Baseline, priority: 0, subject: *x, ingress: *accept-from, egress: [{action: Accept, to: *y}]}
  expect: [deny y > x, deny x > y]

- case: a changed priority puts Pass first
  policies: [*denies, {tier: Admin, priority: 40, subject: *x, ingress: *pass-from, egress: *pass-to}, *lenient]

- case: an unknown peer of an Accept rule matches nothing
  policies:
    - {tier: Admin, priority: 1, subject: *x, ingress: [{action: Accept, from: [{future: {}}]}, {action: Deny, from: *y}]}
  expect: [deny y > x]

- case: an unknown peer of a Pass rule denies all
  policies: [{tier: Admin, priority: 1, subject: *x, egress: [{action: Pass, to: [{}]}]}]
  expect: [deny x > any]

- case: a policy that cannot be read closes its pods, and no others
  policies: [{tier: Admin, priority: high, subject: *x}]
  expect: [deny any > x, deny x > any]
