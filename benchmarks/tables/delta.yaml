name: delta
description: read every column
input: {kind: delta, value: "{tables}/events_delta"}
tasks:
- stages:
  - sql: |
      SELECT event_type, country, count(user_id) AS known, max(event_id) AS last_id, max(ts) AS last_seen,
        sum(amount * quantity) AS total
      FROM __THIS__
      GROUP BY event_type, country
