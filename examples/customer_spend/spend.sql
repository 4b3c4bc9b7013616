-- Run from the repository's root: headrace submit examples/customer_spend/spend.sql --param since=2024-02-01
CREATE TEMP VIEW orders (order_id BIGINT, order_date DATE, customer_id INT, amount DECIMAL(10,2), method STRING, status STRING)
USING csv OPTIONS (path 'examples/customer_spend/data/orders.csv', header 'true');

SELECT customer_id, count(*) AS orders, sum(amount) AS spend
FROM orders
WHERE status = 'paid' AND order_date >= :since
GROUP BY customer_id
ORDER BY customer_id;
