//! `argoboot password`

use std::time::Duration;

use anyhow::Result;

use super::args::{Format, Where};
use super::{Body, Context, Exit, Reply};
use crate::{commands, ui};

pub async fn run(flags: &Where, context: &Context<'_>) -> Result<Reply> {
    let config = context.target_config(flags).await?;
    let session = context.session(config.as_ref(), &context.progress, Duration::from_secs(120), false);
    let password = session
        .in_time(commands::password::initial(&session, flags.locate(config.as_ref()).0))
        .await?;
    let (text, document) = ui::reveal("password", &password);
    let body = if context.common.output == Format::Json {
        Body::Json(document)
    } else {
        Body::Text(text)
    };
    Ok(Reply {
        exit: Exit::Done,
        body,
        gist: String::new(),
    })
}
