# Every rule is SQL, so that Spark can run the same text.
name: medallion
schema: bench
thresholds: {bronze: 90, silver: 98, gold: 99}
bronze:
  events:
    source: {format: parquet, path: "{{data}}/events"}
    rules:
      user_id: [user_id IS NOT NULL]
      amount: [amount >= 0]
silver:
  clean:
    sql: SELECT event_id, user_id, event_type, country, amount * quantity AS revenue, ts, date_id FROM events
    rules:
      event_id: [event_id IS NOT NULL]
      revenue: [revenue > 0, revenue < 19900]
      country: [country IS NOT NULL]
gold:
  daily:
    sql: SELECT date_id, country, event_type, count(*) AS events, sum(revenue) AS revenue FROM clean GROUP BY 1, 2, 3
    rules:
      revenue: [revenue > 0]
  customers:
    sql: SELECT user_id, count(*) AS events, sum(revenue) AS revenue, max(ts) AS last_seen FROM clean GROUP BY user_id
    rules:
      user_id: [user_id IS NOT NULL]
      revenue: [revenue > 0]
