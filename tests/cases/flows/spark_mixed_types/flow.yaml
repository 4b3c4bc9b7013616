name: spark_mixed_types
input: {value: shop.orders}
tasks:
- engine: spark
  stages:
  - className: FilterByIsIn
    params:
      inputCol: date_id
      values: [20240127, '20240201', '020240202', x]
  - className: ColumnValueRenamed
    params:
      inputCol: qty
      outputCol: qty
      valueMappings:
      - {fromValue: 1, toValue: one}
      - {fromValue: '02', toValue: two}
  - className: Coalesce
    params:
      inputCols: [user_id, amount]
      outputCol: who
  - className: RegexFilter
    params: {inputCol: amount, regex: '\.\d[^0]'}
  - className: Melt
    params:
      keyCols: [order_id, who]
      inputCols: [amount, qty, product_id]
      outputKeyCol: k
      outputValueCol: v
