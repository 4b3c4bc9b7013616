name: customer_spend
entity: customer
inputs: [transform.spend]
sql: SELECT customer_id, spend, last_order FROM source
materialization: {event_time_col: last_order, offline_store_path: out/features}
