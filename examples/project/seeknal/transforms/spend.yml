name: spend
params: {since: 2024-01-01}
inputs:
  - ref: source.orders
  - ref: source.customers
sql: |
  SELECT customer_id, name, sum(amount) AS spend, max(ordered_on) AS last_order
  FROM ref('source.orders') JOIN ref('source.customers') USING (customer_id)
  WHERE {{ rules.settled }} AND ordered_on >= '{{ since }}'
  GROUP BY ALL
materialization: {type: delta, table: out/spend, mode: upsert, unique_keys: [customer_id]}
