# Helm values for prometheus-adapter. Prometheus must label the series with namespace and pod.
rules:
  custom:
    - seriesQuery: '{__name__=~"vllm:num_requests_(waiting|running)",namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: "^vllm:(.*)$", as: "${1}"}
      metricsQuery: sum(avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>)
