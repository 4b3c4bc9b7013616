# Run it in this folder: headrace submit pipeline.yaml
name: shop
schema: analytics
thresholds: {bronze: 80, silver: 50, gold: 99}
log_table: analytics.pipeline_log
bronze:
  events:
    source: {format: csv, path: landing/events.csv, options: {header: true, inferSchema: true}}
    incremental_col: ts
    rules: {user: [not_null]}
silver:
  clean:
    source_bronze: events
    sql: SELECT * FROM events
    watermark_col: ts
    rules: {id: [not_null], amount: [positive], ts: [not_null]}
    quarantine: clean_rejects
gold:
  total:
    sql: SELECT sum(amount) AS amount FROM clean
    rules: {amount: [not_null]}
