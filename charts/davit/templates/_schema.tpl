{{/* Holds `config` against files/config.schema.json, which `davit schema` writes. */}}

{{/* Takes root and "fault" or "doubt", and prints one line for each of those. */}}
{{- define "davit.config.findings" -}}
{{- $root := index . 0 }}
{{- $kind := print (index . 1) ": " }}
{{- $schema := $root.Files.Get "files/config.schema.json" | fromJson }}
{{- $config := include "davit.config" $root | fromJson }}
{{- $start := dict "value" $config "schema" $schema "path" "config" "key" "" "isMap" (kindIs "map" $root.Values.config) }}
{{- range include "davit.schema.value" $start | splitList "\n" }}
{{- if hasPrefix $kind . }}
{{ trimPrefix $kind . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a value, its schema and path, the last key that the schema names, and isMap. */}}
{{- define "davit.schema.value" -}}
{{- $at := . }}
{{- $fit := dict }}
{{- $wanted := list }}
{{- range .schema.anyOf | default (list .schema) }}
  {{- $wanted = append $wanted (include "davit.schema.describe" .) }}
  {{- if and (not $fit) (include "davit.schema.fits" (list $at.value .)) }}{{ $fit = . }}{{ end }}
{{- end }}
{{- if not $fit }}
fault: {{ .path }}: write {{ join ", or " $wanted }}
{{- else if kindIs "map" .value }}
  {{- range $fit.required }}
    {{- if kindIs "invalid" (index $at.value .) }}
fault: {{ $at.path }}: add `{{ . }}`
    {{- end }}
  {{- end }}
  {{- range $key, $value := .value }}
    {{- $known := get ($fit.properties | default dict) $key }}
    {{- $path := printf "%s.%s" $at.path ($key | replace "\n" " ") }}
    {{- if and (eq $at.path "config") (hasPrefix "x-" $key) }}
    {{- else if not (or $known $fit.additionalProperties) }}
fault: {{ $path }}: unknown key; remove it, or use one of: {{ keys ($fit.properties | default dict) | sortAlpha | join ", " }}
    {{- else if not (kindIs "invalid" $value) }}
      {{- $schema := $known | default $fit.additionalProperties }}
      {{- include "davit.schema.value" (dict "value" $value "schema" $schema "path" $path "key" (empty $known | ternary $at.key $key) "isMap" $at.isMap) }}
    {{- end }}
  {{- end }}
{{- else if kindIs "slice" .value }}
  {{- range $index, $value := .value }}
    {{- include "davit.schema.value" (dict "value" $value "schema" $fit.items "path" (printf "%s[%d]" $at.path $index) "key" $at.key "isMap" $at.isMap) }}
  {{- end }}
{{- else if and .isMap (eq (first $fit.type) "string") (not (kindIs "string" .value)) }}
  {{- include "davit.schema.spelling" . }}
{{- end }}
{{- end }}

{{/* Takes (list value form). davit reads every scalar as text, so quotes make no difference. */}}
{{- define "davit.schema.fits" -}}
{{- $value := index . 0 }}
{{- $form := index . 1 }}
{{- $type := first $form.type }}
{{- $text := include "davit.text" $value | lower }}
{{- $fits := true }}
{{- if or (kindIs "map" $value) (kindIs "invalid" $value) }}{{ $fits = eq $type "object" }}
{{- else if kindIs "slice" $value }}{{ $fits = eq $type "array" }}
{{- else if $form.enum }}{{ $fits = has $text (compact $form.enum | join " " | lower | splitList " ") }}
{{- else if eq $type "boolean" }}{{ $fits = has $text (list "true" "yes" "on" "false" "no" "off") }}
{{- else if has $type (list "integer" "number") }}
  {{- $number := trim $text | float64 }}
  {{- $fits = and (regexMatch "^ *[-+]?([0-9]+\\.?[0-9]*|\\.[0-9]+)(e[-+]?[0-9]+)? *$" $text) (ge $number $form.minimum) (le $number $form.maximum) (or (eq $type "number") (eq $number (floor $number))) }}
{{- else }}{{ $fits = eq $type "string" }}
{{- end }}
{{- if $fits }}true{{ end }}
{{- end }}

{{- define "davit.schema.describe" -}}
{{- $type := first .type }}
{{- if .enum }}one of {{ compact .enum | join ", " }}
{{- else if has $type (list "integer" "number") }}a {{ if eq $type "integer" }}whole {{ end }}number from {{ toJson .minimum }} to {{ toJson .maximum }}
{{- else }}{{ get (dict "string" "text" "boolean" "true or false" "array" "a list" "object" "a map") $type }}
{{- end }}
{{- end }}

{{/*
Helm has read as a number or a boolean what davit takes as text, and its spelling is lost. A whole
number and a label's true or false are most often as they were written, so those are only doubted.
*/}}
{{- define "davit.schema.spelling" -}}
{{- $amounts := splitList " " "budget diskOverhead evictionHard kubeReserved maxMemory memoryOverhead minMemory minSaving resources staticPods systemReserved" }}
{{- $freeText := splitList " " "content labels postCommands preCommands serverLabels tags value" }}
{{- $verdict := "doubt" }}
{{- if kindIs "bool" .value }}
  {{- if not (has .key $freeText) }}{{ $verdict = "fault" }}{{ end }}
{{- else if has .key $amounts }}{{ $verdict = "fine" }}
{{- else if or (ne .value (floor .value)) (ge .value 9e15) (and (eq .key "mode") (lt .value 512.0)) }}{{ $verdict = "fault" }}
{{- end }}
{{ $verdict }}: {{ .path }}: Helm reads this as {{ toJson .value }}, however it was spelt; quote it
{{- end }}
