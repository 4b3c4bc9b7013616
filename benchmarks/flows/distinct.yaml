name: distinct
description: distinct, then a 40-row count
input: {kind: hive_table, value: events}
tasks:
- stages:
  - sql: SELECT DISTINCT user_id, event_type, country, date_id FROM __THIS__
  - sql: SELECT event_type, country, count(*) AS user_days FROM __THIS__ GROUP BY event_type, country
