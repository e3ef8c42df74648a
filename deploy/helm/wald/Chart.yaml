apiVersion: v2
name: wald
description: Sequential probability ratio tests on Kafka streams
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [kafka, sprt, alerting]
