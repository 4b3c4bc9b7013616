name: spark_windows_descending
input: {value: shop.orders}
tasks:
- engine: spark
  stages:
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: avg
      windowFunction: avg
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: sum
      windowFunction: sum
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: count
      windowFunction: count
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: min
      windowFunction: min
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: rank
      windowFunction: rank
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: percent_rank
      windowFunction: percent_rank
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
  - className: AddWindowFunction
    params:
      inputCol: amount
      outputCol: cume_dist
      windowFunction: cume_dist
      partitionCols: [method]
      orderCols: [user_id, date_id]
      ascending: false
