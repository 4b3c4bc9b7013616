name: spark_aggregate_functions
input: {value: shop.orders}
tasks:
- engine: spark
  stages:
  - className: GroupByColumns
    params:
      inputCols: [STATUS]
      colsByExpression:
      - {newName: methods, expression: sort_array(methods)}
    aggregators:
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: stddev, accumulatorFunction: stddev}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: variance, accumulatorFunction: variance}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: median, accumulatorFunction: median}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: skewness, accumulatorFunction: skewness}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: kurtosis, accumulatorFunction: kurtosis}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: approx_count_distinct, accumulatorFunction: approx_count_distinct}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: mean, accumulatorFunction: mean}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: min, accumulatorFunction: min}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: amount, accumulatorFunction: sum, defaultAggregateValue: '0', defaultAggregateValueType: log}
    - className: FunctionAggregator
      params: {inputCol: amount, outputCol: top, accumulatorFunction: max, defaultAggregateValue: none, defaultAggregateValueType: string}
    - className: FunctionAggregator
      params: {inputCol: method, outputCol: methods, accumulatorFunction: collect_set}
