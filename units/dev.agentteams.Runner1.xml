<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node name="/dev/agentteams/Runner1">
  <interface name="dev.agentteams.Runner1">
    <!--
     Every project's status, as a JSON list.
     -->
    <method name="Status">
      <arg type="s" direction="out"/>
    </method>
    <!--
     Reads a project's enrolment and grants now, and gives its status as JSON.
     -->
    <method name="Reload">
      <arg name="project" type="s" direction="in"/>
      <arg type="s" direction="out"/>
    </method>
    <!--
     Records how many findings an audit of the project's agent files had.
     -->
    <method name="ReportAudit">
      <arg name="project" type="s" direction="in"/>
      <arg name="findings" type="t" direction="in"/>
    </method>
    <!--
     A row has become durable. In a burst some rows may get no signal.
     -->
    <signal name="Row">
      <arg name="project" type="s"/>
      <arg name="row" type="t"/>
      <arg name="action" type="s"/>
      <arg name="agent" type="s"/>
      <arg name="path" type="s"/>
    </signal>
  </interface>
</node>
