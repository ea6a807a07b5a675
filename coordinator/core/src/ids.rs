//! What a node calls its runs and its projects.

ocx_fossil::name_type! {
    /// A run's id, in hexadecimal. For a run that was posted, it is the post's hash.
    RunId
}

ocx_fossil::name_type! {
    /// A project's name in the configuration.
    ProjectName
}
