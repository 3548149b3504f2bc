UNFOLD = {
    "SITE_TITLE": "Refdesk",
    "SITE_HEADER": "Refdesk",
    "SITE_SYMBOL": "fact_check",
    "SITE_URL": None,
    "SHOW_HISTORY": False,
    "DASHBOARD_CALLBACK": "config.dashboard.add_panels",
    "SIDEBAR": {"navigation": "config.navigation.build_sidebar"},
    "STYLES": ["/static/refdesk/admin.css"],
}
FORMAT_MODULE_PATH = "config.formats"
