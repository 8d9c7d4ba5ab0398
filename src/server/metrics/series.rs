//! Short forms for registering a metric whose value is already known.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

pub fn gauge(registry: &mut Registry, name: &str, help: &str, value: u64) {
    registry.register(name, help, ConstGauge::new(value));
}

/// The encoder adds `_total` to the name.
pub fn counter(registry: &mut Registry, name: &str, help: &str, value: u64) {
    registry.register(name, help, ConstCounter::new(value));
}

/// A metric with one label. Unlike the library's `Family`, it keeps its series in order.
#[derive(Debug)]
pub struct Labelled<M> {
    label: &'static str,
    series: Vec<(String, M)>,
}

pub fn labelled<V, M>(
    label: &'static str,
    metric: fn(V) -> M,
    series: impl IntoIterator<Item = (impl ToString, V)>,
) -> Labelled<M> {
    let series = series.into_iter().map(|(key, value)| (key.to_string(), metric(value))).collect();
    Labelled { label, series }
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Labelled<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.series.iter().try_for_each(|(key, metric)| {
            metric.encode(encoder.encode_family(&[(self.label, key.as_str())])?)
        })
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
