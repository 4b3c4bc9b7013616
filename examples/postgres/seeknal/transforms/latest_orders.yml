name: latest_orders
inputs: [source.orders]
sql: SELECT * FROM source.orders QUALIFY row_number() OVER (PARTITION BY id ORDER BY changed_at DESC) = 1
materialization:
  type: postgresql
  connection: shop
  table: analytics.latest_orders
  mode: upsert_by_key
  unique_keys: [id]
