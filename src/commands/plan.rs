//! `plan`: what `up` would do.

use anyhow::Result;

use super::planning::make_plan;
use super::report::{Outcome, Report};
use super::{Options, Session};
use crate::config::Config;
use crate::plan::immutable;

pub async fn run(session: &Session, config: &Config, options: &Options) -> Result<Report> {
    let work = async {
        let api = session.connect().await?;
        let (plan, mut survey) = make_plan(session, &api, config, options).await?;
        survey.show_warnings(&api);
        survey.snapshot = survey.read_details(&api, &plan, true).await?;
        let recreations = immutable::foresee(&plan, &survey.snapshot)?;
        let plan = plan.with_recreations(&recreations, &survey.snapshot)?;
        Report::of(&api, &plan, survey.facts(), config, options, Outcome::Planned)
    };
    session.in_time(work).await
}
