apiVersion: v2
name: davit
description: Kubernetes' cluster-autoscaler with node groups on Hetzner Cloud and Apache CloudStack
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [cluster-autoscaler, autoscaling, externalgrpc, hetzner, cloudstack]
annotations:
  artifacthub.io/category: integration-delivery
  artifacthub.io/license: Apache-2.0
