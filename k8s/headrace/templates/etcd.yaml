{{- if eq .Values.etcd.mode "bundled" }}
{{- $name := printf "%s-etcd" (include "headrace.name" .) }}
{{- $own := .Values.etcd.bundled }}
{{- $domain := include "headrace.host" (list . "etcd") }}
{{- $any := eq .Values.bindAddress "::" | ternary "[::]" .Values.bindAddress }}
{{- $installed := dig "spec" "replicas" $own.replicas (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
{{- if ne (int $installed) (int $own.replicas) }}
{{- fail (printf "etcd.bundled.replicas must stay %d: members cannot be added or removed by an upgrade." (int $installed)) }}
{{- end }}
{{- $members := list }}
{{- $hosts := list "localhost" }}
{{- range $number, $url := include "headrace.etcdUrls" (list . 2380) | fromJsonArray }}
{{- $members = append $members (printf "%s-%d=%s" $name $number $url) }}
{{- $hosts = append $hosts (printf "%s-%d.%s" $name $number $domain) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "headrace.metadata" (list . "etcd") | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $own.replicas }}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  # Otherwise a later install would run the jobs that this one left unfinished.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector:
    matchLabels: {{- include "headrace.selector" (list . "etcd") | nindent 6 }}
  template:
    {{- include "headrace.pod" (list . "etcd" $own) | nindent 4 }}
      containers:
        - name: etcd
          image: {{ quote $own.image }}
          {{- include "headrace.containerSecurity" . | nindent 10 }}
          command: [/usr/local/bin/etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/data/etcd
            - --initial-cluster={{ join "," $members }}
            - --initial-cluster-token={{ $domain }}
            - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $domain }}:2380
            - --advertise-client-urls=https://$(POD_NAME).{{ $domain }}:2379
            - --listen-peer-urls=https://{{ $any }}:2380
            - --listen-client-urls=https://{{ $any }}:2379
            - --listen-metrics-urls=http://{{ $any }}:2381
            - --auto-compaction-retention=1h
            - --enable-grpc-gateway=false
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/tls/ca.crt
            - --{{ . }}cert-file=/tls/tls.crt
            - --{{ . }}key-file=/tls/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: health, containerPort: 2381}
          # A member that has lost its quorum is not ready, but restarting it would not help.
          readinessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: tls
          secret: {secretName: {{ $name }}-member, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "headrace.claim" $own | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "headrace.metadata" (list . "etcd") | nindent 2 }}
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {{- include "headrace.selector" (list . "etcd") | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
{{ include "headrace.disruptionBudget" (list . "etcd" 1) }}
{{- /* Its own CA, since a job's record can be run: an executor's certificate must not open etcd. */}}
{{- $member := dict "hosts" $hosts "addresses" (list "127.0.0.1") }}
{{- $certificates := dict "etcd-member" $member "etcd-client" (dict "hosts" list "addresses" list) }}
{{- include "headrace.certificates" (dict "root" . "component" "etcd" "authority" "etcd-authority" "certificates" $certificates) }}
{{- end }}
