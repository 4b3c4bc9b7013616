# yaml-language-server: $schema=../../docs/flow.schema.json
#
# Run from the repository's root:
#   headrace submit examples/customer_spend/flow.yaml
#   headrace submit examples/customer_spend/flow.yaml --start-date 2024-02-01 --end-date 2024-02-29
# Then look at the result:
#   headrace sql -e 'SELECT * FROM parquet.`examples/customer_spend/out`'
name: customer_spend
description: What each customer paid, and their rank in their city.

input:
  kind: csv
  value: examples/customer_spend/data/orders.csv
  options: {header: true}
  schema: order_id BIGINT, order_date DATE, customer_id INT, amount DECIMAL(10,2), method STRING, status STRING
input_date_col: {dateCol: order_date, datePattern: yyyy-MM-dd}

common:
  rules:
  - {id: real_money, rule: {value: [card, cash]}}

tasks:
- name: totals
  engine: spark
  stages:
  - filter: status = 'paid' AND method IN {real_money}
  - sql: |
      SELECT customer_id, count(*) AS orders, sum(amount) AS spend, max(order_date) AS last_order
      FROM __THIS__
      GROUP BY customer_id

- name: ranks
  engine: duckdb
  stages:
  - sql: |
      SELECT c.name, c.city, t.* EXCLUDE (customer_id)
      FROM __THIS__ t JOIN 'examples/customer_spend/data/customers.csv' c USING (customer_id)
  - add_column: {name: city_rank, expr: rank() OVER (PARTITION BY city ORDER BY spend DESC)}

output:
  kind: parquet
  value: examples/customer_spend/out
  mode: overwrite
