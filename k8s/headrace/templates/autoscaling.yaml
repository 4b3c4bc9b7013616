{{- $name := include "headrace.name" . }}
{{- $own := .Values.autoscaling }}
{{- $cores := include "headrace.executorCores" . }}
{{- if gt (int $own.minReplicas) (int $own.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
{{- if eq $own.mode "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "headrace.metadata" (list . "executor") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-executor}
  minReplicaCount: {{ $own.minReplicas }}
  maxReplicaCount: {{ $own.maxReplicas }}
  pollingInterval: {{ $own.keda.pollingSeconds }}
  cooldownPeriod: {{ $own.cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $own.cooldownSeconds }}}
  # One for each scheduler: standbys want no cores, and the largest answer counts.
  triggers:
    {{- range until (int .Values.scheduler.replicas) }}
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: https://{{ $name }}-scheduler-{{ . }}.{{ include "headrace.host" (list $ "schedulers") }}:4040/metrics.json
        valueLocation: wanted_cores
        targetValue: {{ quote $cores }}
        # This scaler takes a CA only together with a client's key. The request carries no credential.
        unsafeSsl: "true"
    {{- end }}
{{- else if eq $own.mode "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "headrace.metadata" (list . "executor") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-executor}
  minReplicas: {{ max 1 $own.minReplicas }}
  maxReplicas: {{ $own.maxReplicas }}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ $own.cooldownSeconds }}}
  metrics:
    - type: External
      external:
        metric:
          name: headrace_wanted_cores
          {{- with $own.hpa.matchLabels }}
          selector:
            matchLabels: {{- toYaml . | nindent 14 }}
          {{- end }}
        target: {type: AverageValue, averageValue: {{ quote $cores }}}
{{- end }}
