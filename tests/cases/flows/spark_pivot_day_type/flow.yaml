name: spark_pivot_day_type
input: {kind: parquet, value: data/events.parquet}
tasks:
- engine: spark
  stages:
  - className: AddDayType
    params: {}
  - className: GroupByColumns
    params:
      inputCols: [user_id]
      pivotKeyCol: event_type
      pivotValueCols: [purchase, absent]
    aggregators:
    - className: DayTypeAggregator
      params: {inputCol: amount, outputCol: a, accumulatorFunction: avg, defaultAggregateValue: '0.5', defaultAggregateValueType: float}
