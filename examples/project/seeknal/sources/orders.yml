name: orders
source: csv
table: data/orders.csv
columns: {amount: DOUBLE}
