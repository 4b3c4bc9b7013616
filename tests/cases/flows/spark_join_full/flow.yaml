name: spark_join_full
input: {value: shop.orders}
tasks:
- engine: spark
  stages:
  - className: JoinById
    params:
      targetTable: shop.users
      inputCols: [USER_ID]
      joinType: full
      filterExpression: NOT active
  - className: AddColumnByExpr
    params: {expression: 'explode(array(qty, NULL))', outputCol: qty}
  - className: JoinByExpr
    params: {targetTable: shop.products, joinExpression: a.product_id = b.id AND b.price > 20, joinType: left_anti}
