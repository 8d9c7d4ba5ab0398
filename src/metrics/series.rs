//! Short forms for registering a metric whose value is already known.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

/// A metric that is given `None`, or no series, is left out. A counter's name gets `_total`.
pub struct Metrics(Registry);

impl Metrics {
    pub fn new() -> Self {
        Self(Registry::with_prefix("elasticbuf"))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        self.register(name, help, value.into().map(ConstGauge::new));
    }

    pub fn float_gauge(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.register(name, help, value.map(ConstGauge::new));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        self.register(name, help, value.into().map(ConstCounter::new));
    }

    pub fn float_counter(&mut self, name: &str, help: &str, value: f64) {
        self.register(name, help, Some(ConstCounter::new(value)));
    }

    /// `metric` is `ConstGauge::new` or `ConstCounter::new`.
    pub fn labelled<V, M: EncodeMetric + TypedMetric + fmt::Debug + Send + Sync + 'static>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        metric: fn(V) -> M,
        series: impl IntoIterator<Item = (impl ToString, V)>,
    ) {
        let series = series.into_iter().map(|(key, value)| (key.to_string(), metric(value)));
        let family = Labelled { label, series: series.collect() };
        self.register(name, help, Some(family).filter(|family| !family.series.is_empty()));
    }

    fn register(
        &mut self,
        name: &str,
        help: &str,
        metric: Option<impl prometheus_client::registry::Metric>,
    ) {
        metric.into_iter().for_each(|metric| self.0.register(name, help, metric));
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.0).expect("a string takes any text");
        text
    }
}

/// A metric with one label. Unlike the library's `Family`, it keeps its series in order.
#[derive(Debug)]
struct Labelled<M> {
    label: &'static str,
    series: Vec<(String, M)>,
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
