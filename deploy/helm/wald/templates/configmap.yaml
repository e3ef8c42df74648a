{{- $_ := required "Set config.kafka.brokers; example-values.yaml shows how." .Values.config.kafka.brokers }}
{{- $_ := required "Add a test under config.tests; example-values.yaml shows how." (keys .Values.config.tests | first) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wald.metadata" (list .) | nindent 2 }}
data:
  wald.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
