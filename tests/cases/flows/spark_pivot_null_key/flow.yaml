name: spark_pivot_null_key
input: {kind: parquet, value: data/events.parquet}
tasks:
- engine: spark
  stages:
  - className: GroupByColumns
    params:
      inputCols: [day]
      pivotKeyCol: user_id
    aggregators:
    - className: FunctionAggregator
      params: {inputCol: event_type, outputCol: kind, accumulatorFunction: max, defaultAggregateValue: none, defaultAggregateValueType: string}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: n, accumulatorFunction: count}
