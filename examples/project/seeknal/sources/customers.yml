name: customers
source: csv
table: data/customers.csv
