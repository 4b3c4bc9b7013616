name: orders
source: postgresql
connection: shop
table: public.orders
freshness: {time_column: changed_at}
