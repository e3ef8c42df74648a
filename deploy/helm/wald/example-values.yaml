# helm install wald deploy/helm/wald -f deploy/helm/wald/example-values.yaml
config:
  kafka:
    brokers: kafka:9092
  tests:
    server-errors:
      topics: [http-requests]
      key: service
      observe: status >= 500
      model: bernoulli
      p0: 0.01
      p1: 0.05
      after_verdict: monitor
      bucket: 1s
      false_alarm_every: 365d
      export_keys: 100
