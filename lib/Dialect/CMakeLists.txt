kix_add_components(.)
