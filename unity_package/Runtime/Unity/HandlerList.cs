using System;
using System.Collections.Generic;
using UnityEngine;

namespace UnityBridge
{
    /// <summary>The enabled handlers on the GameObject of an agent or an arena.</summary>
    sealed class HandlerList
    {
        readonly Behaviour m_Owner;
        readonly List<IEpisodeEndHandler> m_LastEnabled = new List<IEpisodeEndHandler>();

        public HandlerList(Behaviour owner)
        {
            m_Owner = owner;
            Remember();
        }

        public IEpisodeBeginHandler[] OfBegins => Array.FindAll(m_Owner.GetComponents<IEpisodeBeginHandler>(), IsEnabled);

        /// <summary>
        /// Destroy switches components off one by one, and those above the owner before it hears of that.
        /// So once the owner is off, the handlers that were on in its last step count too.
        /// </summary>
        public IEpisodeEndHandler[] OfEnds => Array.FindAll(
            m_Owner.GetComponents<IEpisodeEndHandler>(),
            handler => IsEnabled(handler) || (!m_Owner.isActiveAndEnabled && m_LastEnabled.Contains(handler)));

        /// <summary>Notes which end handlers are on. Call it in each Academy step.</summary>
        public void Remember()
        {
            if (m_Owner != null && m_Owner.enabled)
            {
                m_Owner.GetComponents(m_LastEnabled);
                m_LastEnabled.RemoveAll(handler => !IsEnabled(handler));
            }
        }

        static bool IsEnabled(object handler) => ((Behaviour)handler).enabled;
    }
}
