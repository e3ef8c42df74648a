{{- if and .Values.token.value (not .Values.token.existingSecret) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "wald.metadata" (list .) | nindent 2 }}
stringData:
  {{ .Values.token.key }}: {{ .Values.token.value | quote }}
{{- end }}
