name: filter
description: filter, derive, write 16% of the rows
input: {kind: hive_table, value: events}
tasks:
- stages:
  - filter: event_type IN ('purchase', 'refund') AND amount > 367
  - add_column: {name: total, expr: amount * quantity}
  - select: [event_id, user_id, country, total, ts]
