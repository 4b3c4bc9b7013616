landing:
  read:
    shop:
      orders: null
raw:
  delta_lake:
    shop:
      orders:
        id: order_id
        depends_on: [landing.shop.orders]
        warning_thresholds: {invalid_rows: 0}
        exception_thresholds: {invalid_ratio: 0.05, min_rows: 1}
