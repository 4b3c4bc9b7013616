name: csv
description: read every column of one large file
input:
  kind: csv
  value: "{tables}/events.csv"
  options: {header: true}
  schema: event_id BIGINT, user_id BIGINT, event_type STRING, country STRING, amount DOUBLE, quantity INT, ts TIMESTAMP
tasks:
- stages:
  - sql: |
      SELECT event_type, country, count(user_id) AS known, max(event_id) AS last_id, max(ts) AS last_seen,
        sum(amount * quantity) AS total
      FROM __THIS__
      GROUP BY event_type, country
